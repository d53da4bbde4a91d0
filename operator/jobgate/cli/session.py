"""What all commands share: the common options, the Client that they configure, and the handling of errors."""

import inspect
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

import typer

from jobgate.cli import exits, output
from jobgate.cli.output import Row
from jobgate.client.errors import InvalidRequest, JobError, JobRejected, NotFound

if TYPE_CHECKING:
    from jobgate.client.client import Client

T = TypeVar("T")
Command = Callable[..., None]
_Format = Literal["table", "json", "yaml", "mermaid"]
_CONNECTION_OPTIONS = ("context", "kubeconfig", "service_account", "operator", "url")
_FILE_COMMANDS = ("status", "history", "logs", "activity", "graph")
_FILE_HELP = f"Read this file of local mode, and no cluster. Only for {', '.join(_FILE_COMMANDS)}."
_ACCOUNT_HELP = "Read records as this account."
_OPERATOR_HELP = "The operator's Service. Default: found by labels."


def option(usage: str, help: str, **settings: Any) -> Any:
    """`usage` has the flags, and then the name of the value if there is one: "--filename -f FILE"."""
    flags = usage.split()
    metavar = None if flags[-1].startswith("-") else flags.pop()
    return typer.Option(*flags, metavar=metavar, help=help, **settings)


class _NoNamespace(NotFound):
    pass


@dataclass
class Session:
    namespace: Annotated[str | None, option("--namespace -n NAME", "Default: the context's.")] = None
    output: Annotated[_Format | None, option("--output -o FORMAT", "table, json or yaml.")] = None
    context: Annotated[str | None, option("--context NAME", "The kubeconfig context to use.")] = None
    kubeconfig: Annotated[str | None, option("--kubeconfig FILE", "Default: KUBECONFIG, or ~/.kube/config.")] = None
    service_account: Annotated[str | None, option("--service-account [NS/]NAME", _ACCOUNT_HELP)] = None
    operator: Annotated[str | None, option("--operator NS/NAME", _OPERATOR_HELP)] = None
    url: Annotated[str | None, option("--url URL", "Call the operator here, and not through the API server.")] = None
    local_file: Annotated[str | None, option("--file FILE", _FILE_HELP)] = None
    # Not a field, because only some commands take -A.
    all_namespaces = False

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

        if self.local_file is not None:
            from jobgate.local.file_client import FileClient

            return FileClient(Path(self.local_file))
        return Client(
            self.namespace,
            kubeconfig=self.kubeconfig,
            context=self.context,
            url=self.url,
            operator=self.operator,
            service_account=self.service_account,
        )

    def check_file(self, command: str) -> None:
        """Refuses what cannot be done with --file. Otherwise it would be done to a cluster, or be ignored."""
        if self.local_file is None:
            return
        if command not in _FILE_COMMANDS:
            raise InvalidRequest(
                f"{command} cannot be used with --file, which only reads the records of local mode. "
                f"The commands for that are {', '.join(_FILE_COMMANDS)}. To give a manifest, use -f"
            )
        if given := [name for name in _CONNECTION_OPTIONS if getattr(self, name)]:
            raise InvalidRequest(f"--{given[0].replace('_', '-')} is for a cluster, so it cannot be used with --file")
        if self.namespace not in (None, self.client.namespace):
            raise InvalidRequest(f"a file has only the namespace {self.client.namespace}; leave out -n")

    @property
    def wants_data(self) -> bool:
        return self.output in ("json", "yaml")

    @property
    def scope(self) -> str:
        """The end of a sentence that says what was not found."""
        if self.local_file:
            return f" in {self.local_file}"
        return "" if self.all_namespaces else f" in namespace {self.client.namespace}"

    def command(self, *arguments: str) -> str:
        """A command to suggest. It reaches the same cluster in the same way as this one."""
        words = ["jobgate", *arguments, "-n", self.client.namespace]
        for name in _CONNECTION_OPTIONS:
            if value := getattr(self, name):
                words += [f"--{name.replace('_', '-')}", value]
        return shlex.join(words)

    def require_namespace(self) -> None:
        """Call this when nothing was found. Kubernetes returns an empty list for a misspelt namespace."""
        if not self.all_namespaces and self.client.namespace_is_missing():
            raise _NoNamespace(f"there is no namespace {self.client.namespace}")

    def explain(self, error: JobError) -> str:
        """Adds that the namespace does not exist, if that may be why something was not found."""
        # A command that has not created a Client has only read files.
        searched_namespace = "client" in vars(self) and not self.all_namespaces
        unexplained = isinstance(error, NotFound) and not isinstance(error, _NoNamespace)
        if searched_namespace and unexplained and self.client.namespace_is_missing():
            return f"{error} (there is no namespace {self.client.namespace})"
        return str(error)

    def printed_as_data(self, value: object) -> bool:
        """Prints the value if -o asks for JSON or YAML, and returns whether it did."""
        if self.wants_data:
            output.data(value, as_json=self.output == "json")
        return self.wants_data

    def print_result(self, value: object, *lines: str) -> None:
        """Prints the value if -o asks for JSON or YAML, and otherwise the lines."""
        if not self.printed_as_data(value):
            output.say(*lines)

    def print_list(
        self, items: Sequence[T], row: Callable[[T], Row], if_empty: str, optional: Collection[str] = ()
    ) -> None:
        if not items:
            self.require_namespace()
        if self.printed_as_data(items):
            return
        if items:
            self.print_table([row(each) for each in items], optional)
        else:
            output.note(if_empty)

    def print_table(self, rows: Sequence[Row], optional: Collection[str] = ()) -> None:
        """Shows NAMESPACE only with -A, and an `optional` column only if some row has a value in it."""
        hidden = {title for title in optional if not any(row.get(title) for row in rows)}
        if not self.all_namespaces:
            hidden.add("NAMESPACE")
        output.table([{title: cell for title, cell in row.items() if title not in hidden} for row in rows])


class Commands(typer.Typer):
    def add(self, name: str | None = None, *, mermaid: bool = False) -> Callable[[Command], Command]:
        """A decorator for a command whose first parameter is the Session."""
        return lambda command: self.command(name)(with_session(command, mermaid=mermaid))


def with_session(command: Command, *, mermaid: bool = False) -> Command:
    """Turns a command's first parameter into the shared options, and its errors into one line and an exit code."""
    own = list(inspect.signature(command).parameters.values())[1:]
    shared = inspect.signature(Session).parameters.values()
    ctx = inspect.Parameter("ctx", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (ctx, *own, *shared)]

    @wraps(command)
    def call(ctx: typer.Context, **arguments: object) -> None:
        session = Session.of(ctx)
        session.all_namespaces = bool(arguments.get("all_namespaces"))
        try:
            if session.output == "mermaid" and not mermaid:
                raise InvalidRequest("only graph has -o mermaid; use table, json or yaml")
            session.check_file(ctx.invoked_subcommand or ctx.command.name or "")
            command(session, **{each.name: arguments[each.name] for each in own})
        except JobError as error:
            if isinstance(error, JobRejected):
                session.printed_as_data(error.run)
            output.note(f"error: {session.explain(error)}")
            raise typer.Exit(exits.of_error(error)) from None

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call
