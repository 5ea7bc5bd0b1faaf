"""Log loss on new prompts and the time of a fit, with a frozen and a tuned encoder."""

from functools import partial

import numpy as np
from _data import TITLES, read_comparisons
from _measure import create_parser, format_losses, format_seconds, print_table, time_call

import popl
from popl.preferences import TextFolds


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--sets", nargs="+", choices=TITLES, default=["arguments"])
    parser.add_argument("--folds", type=int, default=1, help="how many folds to run")
    parser.add_argument("--fold-count", type=int, default=2, help="the number of folds that the prompts are split into")
    options, rows = parser.parse_args(), []
    for name in options.sets:
        prefs = read_comparisons(options.data / name)
        folds = TextFolds.from_preferences(prefs, options.fold_count, np.random.default_rng(options.seed)).list_masks()
        for number, (training, test) in enumerate(folds[: options.folds], 1):
            fits = [time_call(partial(popl.fit, prefs.take(training), tune=tune)) for tune in (False, True)]
            losses = format_losses([-np.log(crowd.predict(prefs.take(test))).mean() for crowd, _ in fits])
            times = (format_seconds(timing.wall_seconds) for _, timing in fits)
            encoder = "tuned" if fits[1][0].recipe.encoder.is_tuned else "frozen"
            rows.append([f"{TITLES[name]}, fold {number}", *losses, encoder, *times])
    print_table(["New prompts", "Log loss: frozen", "`tune=True`", "Encoder kept", "Time: frozen", "`tune=True`"], rows)


if __name__ == "__main__":
    main()
