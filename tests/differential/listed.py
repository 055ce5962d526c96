"""The differences that Brine has on purpose.

Each is recognised by a function, under words of the line that docs/salt-differences.md has for it. A function should
say what both programs did, so that it does not excuse a fault that merely uses the same argument.
"""

from collections.abc import Callable

from compare import Difference

Recogniser = Callable[[Difference], bool]


class Listed:
    def __init__(self) -> None:
        self.recognisers: dict[str, Recogniser] = {}

    def __call__(self, words: str) -> Callable[[Recogniser], Recogniser]:
        return lambda recognise: self.recognisers.setdefault(words, recognise)

    def explain(self, difference: Difference) -> str | None:
        return next((words for words, recognise in self.recognisers.items() if recognise(difference)), None)
