"""Built-in middleware, what your own can use besides `Request`, and the client's side of skills."""

from ._code.middleware import CodeMode
from ._protocol.messages import Needs
from ._search.middleware import ToolSearch
from ._server.middleware_operations import run_operation
from ._skills.loading import Skill, SkillError, get_skill, list_skills
from ._skills.middleware import Skills

__all__ = [
    "CodeMode",
    "Needs",
    "Skill",
    "SkillError",
    "Skills",
    "ToolSearch",
    "get_skill",
    "list_skills",
    "run_operation",
]
