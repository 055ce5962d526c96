"""The exceptions that a tree's modules raise and catch."""

from typing import Any, Optional


class SaltException(Exception):
    """The root of them all."""

    def __init__(self, message: Any = "") -> None:
        self.message = self.strerror = str(message)
        super().__init__(self.message)


class CommandExecutionError(SaltException):
    """An execution function failed. `info` is data about the failure; its `changes` say what happened all the same."""

    def __init__(self, message: Any = "", info: Any = None) -> None:
        self.error, self.info = str(message), info
        super().__init__(self._with(info))
        if isinstance(info, dict):
            info = {key: value for key, value in info.items() if key != "changes"}
        self.strerror_without_changes = self._with(info)

    def _with(self, info: Any) -> str:
        return f"{self.error}\n{info}" if info else self.error


class SaltRenderError(SaltException):
    """A file could not be rendered."""

    def __init__(
        self, message: Any, line_num: Optional[int] = None, buf: str = "", marker: str = "", trace: Optional[str] = None
    ) -> None:
        self.error, self.line_num, self.buffer = str(message), line_num, buf
        super().__init__(f"{message}\n{trace}" if trace else message)


class SaltInvocationError(SaltException, TypeError):
    """A function was given wrong arguments."""


class ArgumentValueError(CommandExecutionError):
    """An argument has a wrong value."""


class CheckError(CommandExecutionError):
    """A check did not pass."""


class InvalidConfigError(CommandExecutionError):
    """A function's configuration is wrong."""


class InvalidEntityError(CommandExecutionError):
    """Something does not fit its schema."""


class CommandNotFoundError(SaltException):
    """A program that a function needs is not installed."""


class AuthenticationError(SaltException):
    """Credentials were not accepted."""


class AuthorizationError(SaltException):
    """The caller may not do that."""


class FileLockError(SaltException):
    """A lock could not be taken."""


class LoaderError(SaltException):
    """A module could not be loaded."""


class MinionError(SaltException):
    """The minion could not do its part."""


class PkgParseError(SaltException):
    """A package's name or version could not be read."""


class SaltClientError(SaltException):
    """A request to the master failed."""


class SaltConfigurationError(SaltException):
    """A setting is wrong."""


class SaltMasterError(SaltException):
    """The master could not do its part."""


class SaltReqTimeoutError(SaltException):
    """The master did not answer in time."""


class SaltRunnerError(SaltException):
    """A function on the master failed."""


class TemplateError(SaltException):
    """A template gave up."""


class TimedProcTimeoutError(SaltException):
    """A command outlasted its limit."""


class TimeoutError(SaltException):
    """Something outlasted its limit."""


class SaltCloudException(SaltException):
    """Work with a cloud provider failed."""


class SaltCloudConfigError(SaltCloudException):
    """A cloud setting is wrong."""


class SaltCloudNotFound(SaltCloudException):
    """A cloud resource does not exist."""


def get_error_message(error: BaseException) -> Any:
    return error.args[0] if error.args else ""
