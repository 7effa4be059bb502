"""`cacheserver token`: makes tokens, and looks after the key file."""

import math
import os
import secrets
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click
from click.core import ParameterSource

from cacheserver.auth import keyfile, tokens
from cacheserver.auth.grants import TOKEN_ID, normalise_glob
from cacheserver.auth.keyring import Key, Keyring
from cacheserver.model.errors import SetupError, UnauthorisedError
from cacheserver.protocol.scopes import normalise_project
from cacheserver.protocol.text import decode_text
from cacheserver.protocol.units import parse_duration
from cacheserver.settings import sources

_MAX_TTL = parse_duration("100y")


def _key_file_options(function: Callable[..., None]) -> Callable[..., None]:
    """Either may stand before a subcommand or after it, so `_key_file` reads them."""

    def note(context: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None:
            context.meta[f"cacheserver.{option.name}"] = value

    for name, text in (
        ("config", "The server's TOML file, if that names the key file"),
        ("auth_key_file", "The key file that the server uses"),
    ):
        text += f"; also {sources.variable(name)}."
        option = click.option(
            sources.flag(name), metavar="FILE", callback=note, expose_value=False, help=text
        )
        function = option(function)
    return function


@click.group("token", invoke_without_command=True, subcommand_metavar="[COMMAND]")
@_key_file_options
@click.option(
    "--project", type=normalise_project, metavar="NAME", help="The one project that the token reads."
)
@click.option(
    "--write",
    type=normalise_glob,
    multiple=True,
    metavar="REF_GLOB",
    help="Refs that it writes, such as main or 'refs/pull/*'. A glob that does not start with refs/ names "
    "branches. Repeat for more; leave out for a read-only token.",
)
@click.option("--admin", is_flag=True, help="A token that reads, writes and purges every project.")
@click.option("--metrics", is_flag=True, help="A token that can only scrape /metrics.")
@click.option(
    "--ttl", type=parse_duration, default="90d", metavar="DURATION", help="Its life.  [default: 90d]"
)
@click.pass_context
def command(
    context: click.Context,
    project: str | None,
    write: tuple[str, ...],
    admin: bool,
    metrics: bool,
    ttl: float,
) -> None:
    """Print a new token. The commands below show and revoke tokens, and rotate keys."""
    if context.invoked_subcommand:
        for name in ("project", "write", "admin", "metrics", "ttl"):
            if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
                raise click.UsageError(
                    f"--{name} is for making a token, not for {context.invoked_subcommand}"
                )
        return
    if [project is not None, admin, metrics].count(True) != 1:
        raise click.UsageError("give exactly one of --project, --admin and --metrics")
    if write and project is None:
        raise click.UsageError("--write goes with --project")
    if not 0 < ttl <= _MAX_TTL:
        raise click.BadParameter("it must be more than 0s and at most 100y", param_hint="--ttl")
    role: tokens.Role = "admin" if admin else "metrics" if metrics else "project"
    token = tokens.Token(
        tokens.new_id(), math.ceil(time.time() + ttl), role, project, tuple(dict.fromkeys(write))
    )
    text = tokens.sign(token, keyfile.read_keyring(_required_key_file()).keys[-1])
    if len(text) > tokens.MAX_TOKEN_BYTES:
        raise SetupError(
            f"the token would have {len(text)} bytes, and the limit is {tokens.MAX_TOKEN_BYTES}: "
            "use fewer --write globs"
        )
    click.echo(text)


@command.command()
@_key_file_options
@click.argument("text", metavar="[TOKEN]", required=False)
def show(text: str | None) -> None:
    """Show a token's id, rights and expiry.

    The token is read from standard input if it is not given. With a key file it is verified too,
    and the exit status is 1 if a server would refuse it.
    """
    if text is None:
        text = decode_text(sys.stdin.buffer.read(4 * tokens.MAX_TOKEN_BYTES))
    token, key_id = _read(text)
    click.echo(f"id       {token.id}")
    if token.role == "project":
        click.echo(f"reads    {token.project}\nwrites   {' '.join(token.write_globs) or 'nothing'}")
        if token.run:
            click.echo(f"run      {token.run}")
    else:
        click.echo(f"role     {token.role}")
    click.echo(f"expires  {tokens.format_time(token.expires_at)}\nkey      {key_id}")
    if not (key_file := _key_file()):
        click.echo("valid    not checked: give --auth-key-file")
        return
    try:
        tokens.verify(text.strip(), keyfile.read_keyring(key_file), time.time())
    except UnauthorisedError as error:
        click.echo(f"valid    no: {error}")
        sys.exit(1)
    click.echo("valid    yes")


@command.command()
@_key_file_options
@click.argument("text", metavar="ID_OR_TOKEN")
def revoke(text: str) -> None:
    """Revoke one token, and those derived from it."""
    token_id = text.strip().lower()
    if not TOKEN_ID.fullmatch(token_id):
        token_id = _read(text, "give a token, or the id that `cacheserver token show` prints")[0].id
    keyfile.update_keyring(_required_key_file(), lambda old: replace(old, revoked=old.revoked | {token_id}))
    click.echo(
        f"Revoked {token_id}. Remove what it wrote with `cacheserver purge --project P --writer {token_id}`."
    )


@command.command("new-key")
@_key_file_options
def new_key() -> None:
    """Make the key file, or add a key to it.

    New tokens are signed with the new key. Those of the older keys go on working.
    """
    key = Key(secrets.token_bytes(32), int(time.time()))
    path = _required_key_file()
    keyring = keyfile.update_keyring(path, lambda old: replace(old, keys=(*old.keys, key)), create=True)
    click.echo(f"Added key {key.id} to {path}.")
    if len(keyring.keys) > 1:
        click.echo("Replace the tokens of the older keys, then run `cacheserver token retire-keys`.")


@command.command("retire-keys")
@_key_file_options
def retire_keys() -> None:
    """Remove every key but the newest, which ends their tokens."""
    retired: list[str] = []

    def keep_newest(old: Keyring) -> Keyring:
        if len(old.keys) == 1:
            raise SetupError("the key file has one key only: run `cacheserver token new-key` first")
        retired.extend(key.id for key in old.keys[:-1])
        return replace(old, keys=old.keys[-1:])

    keyring = keyfile.update_keyring(_required_key_file(), keep_newest)
    click.echo(f"Retired {', '.join(retired)}. Key {keyring.keys[0].id} remains.")


def _key_file() -> Path | None:
    """The one that `serve` would use."""
    given = click.get_current_context().meta
    name = "auth_key_file"
    if named := given.get(f"cacheserver.{name}") or os.environ.get(sources.variable(name)):
        return Path(os.path.expanduser(named))
    config = given.get("cacheserver.config") or os.environ.get(sources.variable("config"))
    return sources.load({}, os.environ, Path(config)).auth_key_file if config else None


def _required_key_file() -> Path:
    if path := _key_file():
        return path
    raise click.UsageError("give --auth-key-file or CACHESERVER_AUTH_KEY_FILE, or a --config that names it")


def _read(text: str, advice: str | None = None) -> tuple[tokens.Token, object]:
    try:
        return tokens.read_unverified(text.strip())
    except UnauthorisedError as error:
        raise SetupError(advice or str(error)) from None
