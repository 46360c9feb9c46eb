"""A user's module, to apply features to."""

from os.path import join  # noqa: F401


def twice(x):
    return x.neg().neg() * 2


class Scale:
    factor = 3

    def apply(self, x):
        return x * self.factor

    @staticmethod
    def halve(x):
        return x / 2
