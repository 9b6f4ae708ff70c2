from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, final

from typing_extensions import TypeAlias

from ._clients import Duration
from ._types import Answer, Document, Fetched, SearchResults

__version__: str
_T = TypeVar("_T")
_Part: TypeAlias = tuple[str | None, str | None, str | None, str | None, bool]

@final
class Call(Generic[_T]):
    def wait(self) -> _T: ...
    async def finish(self) -> _T: ...

@final
class Connection:
    def __init__(
        self,
        api_key: str | None,
        settings: dict[str, object],
        get_auth_headers: Callable[[], dict[str, str]] | None = None,
    ) -> None: ...
    def has_explicit_credential(self) -> bool: ...
    def has_api_key(self) -> bool: ...
    def is_google_endpoint(self) -> bool: ...
    def get_project(self) -> str | None: ...
    def search(
        self,
        query: str,
        limit: int | None,
        sources: Sequence[str],
        filter: str | None,
        page_token: str | None,
        timeout: Duration | None,
    ) -> Call[SearchResults]: ...
    def get(self, name: str, part: _Part, view: str, timeout: Duration | None) -> Call[Document]: ...
    def get_many(
        self, names: Sequence[str], part: _Part, view: str, timeout: Duration | None
    ) -> Call[list[Fetched]]: ...
    def answer(
        self, question: str, sources: Sequence[str], filter: str | None, timeout: Duration | None
    ) -> Call[Answer]: ...
    def report(self) -> Call[dict[str, Any]]: ...
    def flush(self) -> Call[None]: ...
    def rpc(self, method: str, request: bytes, mask: str, timeout: Duration | None) -> Call[bytes]: ...
