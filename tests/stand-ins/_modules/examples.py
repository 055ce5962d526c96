"""Runs the examples beside this folder, under Brine or under Salt."""

import doctest


def run(path):
    names = {name: globals()[name] for name in ("__name__", "__salt__", "__opts__")}
    with open(path, encoding="utf-8") as file:
        test = doctest.DocTestParser().get_doctest(file.read(), names, path, path, 0)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.IGNORE_EXCEPTION_DETAIL)
    return {"attempted": runner.run(test, out=report.append).attempted, "failures": "".join(report)}
