"""A call outside any job, for tests that ask what the launcher would record."""

from cacheclient.compile.call import Call
from cacheclient.link import settings
from testbed.jobs import clean_environment, write


class QuestionsOnly(Call):
    @staticmethod
    def at(root, command, variables=(), **own):
        """It keeps its files in `root/job` and `root/tmp`. `own` are settings."""
        job = root / "job"
        if not job.exists():
            for folder in (job / settings.SCRATCH, job / settings.IDENTITIES, root / "tmp"):
                folder.mkdir(parents=True, exist_ok=True)
            write(job, {settings.EMPTY_SOURCE: "", settings.EMPTY_SOURCE + "pp": ""})
        environ = clean_environment() | {"TMPDIR": str(root / "tmp")} | dict(variables)
        return QuestionsOnly(settings.Settings(str(job), **own), command, environ)

    def run(self, command, *, captures):
        raise AssertionError("the test runs the compiler itself")

    def check_wanted(self):
        pass
