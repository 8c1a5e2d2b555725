import random

import numpy as np
import pytest

from mkscale.errors import InputError
from mkscale.io.formats.text import starts_with_words
from mkscale.io.tables import decode, read_text

WESTERN = ["0123456789", "01,;\t\r\n", "abc XYZ\n", "äöüßéçñ", "µ°±²×€‰–", "Ã©Â"]
ALPHABETS = [*WESTERN, "λΩ導熱率жук😀", ["# coding: cp1252\n", "# coding: utf-8\n"]]
FORMS = [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]


def texts(alphabets):
    chance = random.Random(0)
    for _ in range(1000):
        letters = [c for some in chance.sample(alphabets, chance.randint(1, 3)) for c in some]
        yield "".join(chance.choices(letters, k=chance.choice([0, 1, 2, 3, 8, 40, 3000])))


@pytest.mark.parametrize(("mark", "encoding"), FORMS)
def test_unicode_reads_as_it_was_written(mark, encoding):
    for text in texts(ALPHABETS):
        assert decode((mark + text).encode(encoding)) == text


def test_cp1252_reads_as_it_was_written_unless_it_is_also_utf8():
    for text in texts(WESTERN):
        content = text.encode("cp1252")
        if content.isascii() or "\ufffd" in content.decode(errors="replace"):
            assert decode(content) == text


def test_a_remark_in_another_encoding_spoils_no_numbers():
    assert decode("# 試料、一\n0,1\n".encode("shift-jis")).endswith("\n0,1\n")


def test_a_binary_file_is_not_text(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random(99))
    with pytest.raises(InputError, match="is not text"):
        read_text(tmp_path / "a.npy")


@pytest.mark.parametrize(("mark", "encoding"), FORMS)
@pytest.mark.parametrize("shift", ["", " "])
def test_the_start_of_a_long_file_tells_words_from_numbers(tmp_path, mark, encoding, shift):
    for first, worded in [("# Größe\n0 1", False), ("Größe", True)]:
        text = f"{mark}{first}\n#{shift}{'ä' * 5000}\n1 0\n"
        (tmp_path / "a.txt").write_bytes(text.encode(encoding))
        assert starts_with_words(tmp_path / "a.txt") == worded
