"""Features from a text's words: named styles, a reward on n-grams, and a penalty for degenerate text."""

from popl.features.lexical._lexical import LexicalColumns, LexicalFeatures, PromptedTexts
from popl.features.lexical._style import STYLES, Style

__all__ = ["STYLES", "LexicalColumns", "LexicalFeatures", "PromptedTexts", "Style"]
