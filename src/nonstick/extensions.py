"""Middleware that spends less of a model's context, and the client's side of skills."""

from ._code.middleware import CodeMode
from ._search.middleware import ToolSearch
from ._skills.loading import Skill, SkillError, get_skill, list_skills
from ._skills.middleware import Skills

__all__ = ["CodeMode", "Skill", "SkillError", "Skills", "ToolSearch", "get_skill", "list_skills"]
