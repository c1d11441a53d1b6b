"""Taking local paths and credentials out of provenance that is about to be published."""

import re
from typing import Any

from actstore.common.errors import public_url

_SECRET_NAME = re.compile(
    r"(?i)(.*[_-])?(password|passwd|secret|credentials?|authorization|(api|access|secret)_?key)"
    r"|(?!(bos|eos|pad|unk|sep|cls|mask|first|last)_token)(.*[_-])?token|storage_options"
)
_SECRET = re.compile(r"\b(hf_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|gh[pousr]_[A-Za-z0-9]{30,})\b")
_START = r"(?:(?:file://|~\w*|\.\.?)?/|[A-Za-z]:[/\\]|\\\\)"
_WHOLE_PATH = re.compile(rf"(?:~\w*/|{_START}[^\n]+[/\\])(?=[^/\\\n]+[/\\]?\Z)")
_URL_OR_FOLDERS = re.compile(
    rf"""(?P<url>(?!file:)\b[a-z][a-z0-9+]{{1,20}}://[^\s'"]+)"""
    rf"""|(?<![^\s'"=(\[,:]){_START}(?:[^\s'"/\\]+[/\\])+"""
)


def scrubbed(value: Any) -> Any:
    """A JSON value without secrets, the folders of paths, or the logins and queries of URLs."""
    if isinstance(value, dict):
        kept = (item for item in value.items() if not _SECRET_NAME.fullmatch(item[0]))
        return {scrubbed(key): scrubbed(item) for key, item in kept}
    if isinstance(value, list):
        return [scrubbed(item) for item in value]
    if not isinstance(value, str):
        return value
    if folders := _WHOLE_PATH.match(value):  # which may have spaces
        value = value[folders.end() :]
    value = _URL_OR_FOLDERS.sub(lambda found: public_url(found["url"] or ""), value)
    return _SECRET.sub("***", value)
