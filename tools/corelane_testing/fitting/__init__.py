"""`fit`: the search for an asset that meets a budget, with its files and its report."""
