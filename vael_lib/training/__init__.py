from vael_lib.models.spec import Spec
from vael_lib.tasks.task import Task


def spec_of(task: Task) -> Spec:
    """`task.spec`, as the first release's notebooks ask for it."""
    return task.spec
