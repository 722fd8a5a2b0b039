"""Fonts for the names that matplotlib's own cannot draw."""

from functools import cache

from matplotlib.artist import Artist
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text


def add_fallbacks(artist: Artist) -> None:
    """Give each text the installed fonts that have the letters which its own lacks."""
    for label in artist.findobj(Text):
        if letters := [letter for letter in label.get_text() if not letter.isascii()]:
            own = get_font(findfont(label.get_fontproperties()))
            lacking = [letter for letter in letters if not own.get_char_index(ord(letter))]
            families = [*label.get_fontfamily(), *filter(None, map(_family_with, lacking))]
            label.set_fontfamily(list(dict.fromkeys(families)))


@cache
def _family_with(letter: str) -> str | None:
    for family in sorted(fontManager.get_font_names(), key=lambda name: ("Sans" not in name, name)):
        # The Last Resort fonts have a box for every letter.
        is_real = "LastResort" not in family.replace(" ", "")
        if is_real and get_font(findfont(FontProperties(family=[family]))).get_char_index(
            ord(letter)
        ):
            return family
    return None
