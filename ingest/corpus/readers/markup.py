"""Lines such as <s> and <doc id="a">, which stand between the words of vertical and CoNLL files."""

import html
import re

MARKUP = re.compile(r"<(/?)([A-Za-z][\w.:-]*)((?: [^\t]*?)?)(/?)>|<[?!][^\t]*>")
DOCUMENTS = ("doc", "text", "document", "article")
BREAKS = (*DOCUMENTS, "s", "p", "head", "div", "u")  # the tags that end a sentence
_ATTRIBUTE = re.compile(r"""([\w.:-]+)=(?:"([^"]*)"|'([^']*)'|(\S+))""")


def attributes(markup: re.Match[str]) -> dict[str, str]:
    """<doc id="a"> gives the sentences inside it the column doc_id."""
    pairs = _ATTRIBUTE.findall(markup[3])
    return {f"{markup[2]}_{name}": html.unescape("".join(value)) for name, *value in pairs}
