"""Tune's speed against fitting the same settings in full, and its winner against the defaults."""

from classpull import CentroidTransformer, tune
from classpull.evaluation.second_paper import read_tables
from common import image_data, image_draw, main, score, show, table_draw, timed


def speed(options):
    draw = image_draw(image_data(options, "fashion-mnist"), "fashion-mnist", options.seed)
    search, seconds = timed(tune, draw.X, draw.y, trials=30)
    serial = sum(timed(CentroidTransformer(**trial["settings"]).fit, draw.X, draw.y)[1] for trial in search.trials)
    print(f"Rungs reached: {[trial['rung'] for trial in search.trials]}")
    print(f"30 trials with start-up and the refit: {seconds:.1f} s. In full: {serial:.1f} s. {serial / seconds:.2f}x")


def winner(options):
    tables, records = read_tables(options.data), []
    for name in ("wdbc", "sonar", "ionosphere", "vehicle", "segment"):
        draw = table_draw(tables[name], options.seed)
        search = tune(draw.X, draw.y, trials=30)
        print(name, search.best or "keeps the defaults", flush=True)
        for model, fitted in {
            "winner": search.estimator,
            "defaults": CentroidTransformer().fit(draw.X, draw.y),
        }.items():
            records.append({"model": model} | score(fitted.transform, draw))
    show(records, "model")


if __name__ == "__main__":
    main(__doc__, {"speed": speed, "winner": winner})
