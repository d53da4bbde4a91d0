"""The options that every command takes, and the Client that they describe."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import typer

from jobgate.cli import exits, output
from jobgate.client.errors import JobError, JobRejected, NotFound

if TYPE_CHECKING:
    from jobgate.client.client import Client

AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Across all namespaces.")]


class _NoNamespace(NotFound):
    pass


def _text(*flags: str, metavar: str, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help)


@dataclass
class Session:
    namespace: Annotated[str | None, _text("--namespace", "-n", metavar="NAME", help="Default: the context's.")] = None
    output: Annotated[
        Literal["table", "json", "yaml"] | None, _text("--output", "-o", metavar="FORMAT", help="table, json or yaml.")
    ] = None
    context: Annotated[str | None, _text("--context", metavar="NAME", help="The kubeconfig context to use.")] = None
    kubeconfig: Annotated[
        str | None, _text("--kubeconfig", metavar="FILE", help="Default: KUBECONFIG, or ~/.kube/config.")
    ] = None
    service_account: Annotated[
        str | None, _text("--service-account", metavar="[NS/]NAME", help="Read records as this account.")
    ] = None
    operator: Annotated[
        str | None, _text("--operator", metavar="NS/NAME", help="The operator's Service. Default: found by its labels.")
    ] = None
    url: Annotated[
        str | None, _text("--url", metavar="URL", help="Call the operator here, and not through the API server.")
    ] = None

    @classmethod
    def of(cls, ctx: typer.Context) -> Self:
        """As with kubectl, an option may come before or after the command."""
        given: dict[str, Any] = {}
        for params in (ctx.find_root().params, ctx.params):
            given |= {each.name: params[each.name] for each in fields(cls) if params.get(each.name) is not None}
        return cls(**given)

    @cached_property
    def client(self) -> "Client":
        from jobgate.client.client import Client

        return Client(
            self.namespace,
            kubeconfig=self.kubeconfig,
            context=self.context,
            url=self.url,
            operator=self.operator,
            service_account=self.service_account,
        )

    @property
    def wants_data(self) -> bool:
        return self.output in ("json", "yaml")

    def scope(self, all_namespaces: bool) -> str:
        """To end a sentence that says what was not found."""
        return "" if all_namespaces else f" in namespace {self.client.namespace}"

    def require_namespace(self, all_namespaces: bool) -> None:
        """Call it when nothing was found. Kubernetes lists a misspelt namespace as an empty one."""
        if not all_namespaces and self.client.namespace_is_missing():
            raise _NoNamespace(f"there is no namespace {self.client.namespace}")

    def explain(self, error: JobError, all_namespaces: bool) -> str:
        """Adds that the namespace is missing, where that may be why something was not found."""
        # Without a Client so far, the command has only read files.
        looked = "client" in vars(self) and not all_namespaces
        unexplained = isinstance(error, NotFound) and not isinstance(error, _NoNamespace)
        if looked and unexplained and self.client.namespace_is_missing():
            return f"{error} (there is no namespace {self.client.namespace})"
        return str(error)

    def printed_as_data(self, value: object) -> bool:
        """Prints it if -o asks for JSON or YAML."""
        if self.wants_data:
            output.data(value, as_json=self.output == "json")
        return self.wants_data


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Turns a command's first parameter into the shared options, and its errors into one line and an exit code."""
    own = list(inspect.signature(command).parameters.values())[1:]
    shared = inspect.signature(Session).parameters.values()
    ctx = inspect.Parameter("ctx", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (ctx, *own, *shared)]

    @wraps(command)
    def call(ctx: typer.Context, **arguments: object) -> None:
        session = Session.of(ctx)
        try:
            command(session, **{each.name: arguments[each.name] for each in own})
        except JobError as error:
            if isinstance(error, JobRejected):
                session.printed_as_data(error.run)
            output.note(f"error: {session.explain(error, bool(arguments.get('all_namespaces')))}")
            raise typer.Exit(exits.of_error(error)) from None

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call
