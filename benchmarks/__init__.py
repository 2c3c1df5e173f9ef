"""Speed, as ratios taken turn about in one run. docs/performance.md has the method."""
