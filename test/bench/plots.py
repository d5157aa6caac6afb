"""Draws the performance page's plots from a report's tables."""

import statistics

import matplotlib
from matplotlib.figure import Figure

# For each plot, its table, its title, and the rows to draw with their labels.
PLOTS = {
    "peers": (
        "One core, AES-256-GCM, batches of 32: measured, with no SGX",
        {name: name for name in ("bare cipher", "the same, with both copies", "librte_ipsec", "soft", "sgx-sim")},
    ),
    "transitions": (
        "With 10,000 cycles charged for each transition: modelled",
        {
            "uncharged": "uncharged (measured)",
            "two ECalls a packet": 'two ECalls a packet ("Basic")',
            "one ECall a packet": "one ECall a packet",
            "batches of 32": "batches of 32",
            "batches of 256": "batches of 256",
            "exitless": "exitless, on two cores",
        },
    ),
}
COLOURS = ("#bbbbbb", "#777777", "#e69f00", "#0072b2", "#56b4e9", "#009e73")


def _draw(table, title, labels, path):
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    sizes = table["columns"][1:]
    rows = {label: table["rows"][name] for name, label in labels.items() if name in table["rows"]}
    width = 0.84 / len(rows)
    for number, (label, cells) in enumerate(rows.items()):
        places = [place + (number - (len(rows) - 1) / 2) * width for place in range(len(sizes))]
        bars = axes.bar(
            places, [1000 / statistics.mean(cell) for cell in cells], width, label=label, color=COLOURS[number]
        )
        axes.bar_label(bars, fmt="%.1f", fontsize=6.5)
    axes.set_xticks(range(len(sizes)), sizes)
    axes.set_ylabel("Million packets a second")
    axes.set_title(title, fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, ncols=2, loc="upper right")
    axes.margins(y=0.15)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw(tables, folder):
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "enclavegw"}):
        for name, (title, labels) in PLOTS.items():
            _draw(tables[name], title, labels, folder / f"performance-{name}.svg")
