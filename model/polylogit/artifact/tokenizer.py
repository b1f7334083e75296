"""Texts as the token ids that a pretrained encoder takes."""

from collections.abc import Sequence
from importlib.util import find_spec

import orjson

from polylogit.artifact.sections import TextEncoder
from polylogit.errors import ModelFileError


def lacks_text_extra(*modules: str) -> str | None:
    """What to say after the name of whatever needs these modules of it, if one is not installed."""
    if all(map(find_spec, modules)):
        return None
    return "needs the text extra. Install it with: pip install 'polylogit[text]'"


class Tokenizer:
    """The padding and the length limit in a tokenizer.json are left over from its training, and not used."""

    def __init__(self, content: bytes, pretrained: TextEncoder) -> None:
        if not content:
            raise ModelFileError("it lacks its tokenizer. An optimiser may have removed it.")
        if lack := lacks_text_extra("tokenizers"):
            raise ModelFileError(f"its encoder {lack}", code="missing_extra")
        import tokenizers

        try:
            self._compiled = tokenizers.Tokenizer.from_str(content.decode()).compile()
            model = orjson.loads(content)["model"]
        except Exception as error:  # the library's errors share no base class
            raise ModelFileError(f"its tokenizer cannot be read: {error}") from None
        self._pretrained = pretrained
        self._limit = tokenizers.Truncation(pretrained.most_tokens)
        self._past_limit = tokenizers.Truncation(pretrained.most_tokens + 1)
        self.highest_id = self._compiled.get_vocab_size() - 1
        unknown = model.get("unk_id", self._compiled.token_to_id(model.get("unk_token") or ""))
        self._meaningless = frozenset({unknown, *self._compiled.encode(pretrained.prompt, padding=None).ids})

    def split(self, texts: Sequence[str]) -> tuple[list[list[int]], list[bool]]:
        """Each text's ids, and whether it was cut short."""
        texts = list(map(self._prepared, texts))
        found = self._compiled.encode_batch(texts, padding=None, truncation=self._past_limit)
        are_cut = [len(each) > self._pretrained.most_tokens for each in found]
        for place in (place for place, is_cut in enumerate(are_cut) if is_cut):
            [found[place]] = self._compiled.encode_batch([texts[place]], padding=None, truncation=self._limit)
        return [each.ids for each in found], are_cut

    def knows_none(self, ids: Sequence[int]) -> bool:
        """Whether a text has only the token for unknown words, and those that an empty text has too."""
        return self._meaningless.issuperset(ids)

    def _prepared(self, text: str) -> str:
        # A file's cells come without the spaces around them. Half of a surrogate pair has no UTF-8.
        text = self._pretrained.prompt + text.strip().encode(errors="replace").decode()
        return text.lower() if self._pretrained.lower_case else text
