"""Write the directives that match some IR, with a named capture for each value."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from corelane_testing.filecheck.directives import COMMENT_PREFIXES, SUFFIX, WORD_CHARACTER

_GRAPH = re.compile(r'\s*coreai\.graph (?:\w+ )*(@(?:"(?:[^"\\]|\\.)*"|[^\s(]+))\(')
_STRING_OR_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"|%[\w.$-]+')
_DEFINITION = re.compile(r"\s*(%[^=\"]*) = ([\w.]+)(?: @([A-Za-z]\w*))?")


def margin_of(line: str) -> str:
    """The blanks that a line starts with."""
    return line[: len(line) - len(line.lstrip())]


def split_graphs(text: str) -> dict[str, list[str]]:
    """The lines of each graph of printed IR, by its symbol. Any other text is under ""."""
    graphs: dict[str, list[str]] = {}
    symbol, closing = "", None
    for line in filter(str.strip, text.split("\n")):
        if header := _GRAPH.match(line):
            symbol, closing = header[1], margin_of(line) + "}"
        if closing or not graphs.keys() - {""}:
            graphs.setdefault(symbol, []).append(line)
        closing = None if line == closing else closing
    # The module's own line says nothing that a test is about.
    return {k: lines for k, lines in graphs.items() if k or len(graphs) == 1}


def directives_for(lines: Sequence[str], prefix: str) -> list[str]:
    """Directives that match these lines of one graph, or of a message, and nothing between them."""
    if not (header := _GRAPH.match(lines[0])):
        return [f"{prefix}{'-NEXT' * bool(i)}: {_escape(x.strip())}" for i, x in enumerate(lines)]
    captures, margin = _Captures(), len(margin_of(lines[0]))
    return [
        f"{prefix}-LABEL: {_escape(header[0].strip())}",
        f"{prefix}-SAME: {captures.rewrite(lines[0][header.end() :])}",
        *(f"{prefix}-NEXT: {captures.rewrite(line[margin:])}" for line in lines[1:]),
    ]


class _Captures:
    """Names each value after the op that defines it, so that a new op renames few others."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._counts = Counter[str]()

    def rewrite(self, line: str) -> str:
        definition = _DEFINITION.match(line)
        stem = (definition[3] or definition[2].rpartition(".")[2]) if definition else "arg"
        pieces, position = [], 0
        for token in _STRING_OR_VALUE.finditer(line):
            if token[0].startswith("%"):
                # Two regions may use one name, so a definition always starts a new capture.
                is_new = token.end() <= definition.end(1) if definition else False
                is_new |= token[0] not in self._names or line.lstrip().startswith("^")
                capture = self._define(token[0], stem) if is_new else f"[[{self._names[token[0]]}]]"
                pieces += [_escape(line[position : token.start()]), "%" + capture]
                position = token.end()
        return "".join([*pieces, _escape(line[position:])])

    def _define(self, value: str, stem: str) -> str:
        stem = stem.removeprefix("broadcasting_").upper()
        self._names[value] = name = f"{stem}_{self._counts[stem]}"
        self._counts[stem] += 1
        return f"[[{name}:[^ ,:]+]]"


def _escape(text: str) -> str:
    """Keep `[[` and `{{` in the IR from starting a capture or a regular expression."""
    return re.sub(r"\[\[+|\{\{+", lambda run: "{{" + f"\\{run[0][0]}" * len(run[0]) + "}}", text)


def _find_directive(line: str, prefixes: Sequence[str]) -> re.Match[str] | None:
    words = "|".join([*prefixes, *COMMENT_PREFIXES])
    found = re.search(f"(?<!{WORD_CHARACTER})({words}){SUFFIX.pattern}", line, SUFFIX.flags)
    return found if found and found[1] not in COMMENT_PREFIXES else None


def without_directives(text: str, prefixes: Sequence[str]) -> Iterator[str]:
    """The lines of a file, less these directives. Code before a directive's comment is kept."""
    for line in text.split("\n"):
        if not (directive := _find_directive(line, prefixes)):
            yield line
        elif code := line[: max(line.rfind("//", 0, directive.start()), 0)].rstrip(" \t/"):
            yield code


def with_new_directives(
    text: str, runs: Sequence[tuple[Sequence[str], str]], stale: set[str]
) -> str:
    """A `.mlir` test with new directives for the `stale` prefixes, each graph's above that graph.

    `runs` has the prefixes and the output of each RUN line. A graph gets the first of a line's
    prefixes for which all the lines that share it print the same. Raises `ValueError` if none does.
    """
    outputs = [(prefixes, split_graphs(output)) for prefixes, output in runs]
    blocks: dict[str, dict[str, list[str]]] = {}
    lines = list(without_directives(text, sorted(stale)))
    positions = {header[1]: i for i, line in enumerate(lines) if (header := _GRAPH.match(line))}
    for prefixes, graphs in (run for run in outputs if stale.intersection(run[0])):
        symbols = list(graphs)
        for index, symbol in enumerate(symbols):
            prefix = _shared_prefix(symbol, prefixes, outputs)
            # A graph that a pass adds has no source, so it goes with the next one that has.
            anchor = next((x for x in symbols[index:] if x in positions), None)
            blocks.setdefault(anchor or "", {})[f"{symbol} {prefix}"] = directives_for(
                graphs[symbol], prefix
            )
    end = len(lines) - (lines[-1] == "")
    for anchor in sorted(blocks, key=lambda anchor: -positions.get(anchor, end)):
        at = positions.get(anchor, end)
        margin = margin_of(lines[at]) if anchor else ""
        lines[at:at] = [f"{margin}// {x}" for block in blocks[anchor].values() for x in block]
    return "\n".join(lines)


def _shared_prefix(
    symbol: str,
    prefixes: Sequence[str],
    outputs: Sequence[tuple[Sequence[str], Mapping[str, list[str]]]],
) -> str:
    for prefix in prefixes:
        versions = {tuple(graphs.get(symbol, ())) for own, graphs in outputs if prefix in own}
        if len(versions) == 1:
            return prefix
    raise ValueError(
        f"RUN lines with the prefix {prefixes[-1]} print different IR: give each its own "
        "--check-prefix"
    )
