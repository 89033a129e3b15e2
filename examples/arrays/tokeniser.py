"""Finds the words of a text. Only the data tells how many there are, but each is known to lie within the text."""

from operator import add

import numpy as np

import lanewise as lw
from lanewise import Array, i64, u8

n, k, j = lw.sizes("n k j")


class Word(lw.Struct, sizes=n):
    """A word of a text of `n` letters. Its ends are checked once, where it is made, and then index that text freely."""

    first: lw.Index[n]
    last: lw.Index[n]

    @property
    def length(self) -> i64:
        return self.last + 1 - self.first


@lw.parallel
def words(text: Array[u8, n]) -> Array[Word[n], lw.some(k)]:
    blank = text <= 32
    letters_so_far = lw.segmented_scan(add, 0, blank, lw.where(blank, 0, 1))
    ends = lw.filter(lambda i: not blank[i] and (i == n - 1 or blank[i + 1]), lw.indices(text))
    return lw.map(lambda last: Word(last + 1 - letters_so_far[last], last), ends)


@lw.parallel(strict=True)
def framed(text: Array[u8, n], found: Array[Word[n], k]) -> Array[Word[n], lw.some(j)]:
    """The words that end as they begin. `strict` would refuse an access that needed a check."""
    return lw.filter(lambda word: word.length > 1 and text[word.first] == text[word.last], found)


def main():
    line = b"  sizes that\tonly the\ndata  knows"
    text = np.frombuffer(line, np.uint8)
    found = words(text)
    edges = np.flatnonzero(np.diff(text <= 32, prepend=True, append=True))
    np.testing.assert_array_equal([found["first"], found["last"] + 1], [edges[::2], edges[1::2]])
    chosen = framed(text, found)
    np.testing.assert_array_equal(chosen, found[text[found["first"]] == text[found["last"]]])
    print("agrees with NumPy:", [line[first : last + 1].decode() for first, last in found])
    print("end as they begin:", [line[first : last + 1].decode() for first, last in chosen])


if __name__ == "__main__":
    main()
