"""Results as Markdown tables, ready for the docs."""

from collections.abc import Iterable, Sequence


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as soon as it is known."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def duration(seconds: float) -> str:
    return (
        f"{seconds:.3g} s"
        if 0.9995 <= seconds < 999
        else f"{seconds:.0f} s"
        if seconds > 1
        else f"{1000 * seconds:.3g} ms"
    )


def times(ratio: float) -> str:
    return f"{ratio:.1f}×" if ratio < 20 else f"{ratio:.0f}×"
