"""The planner's state and nodes."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from perdure import Context

_TRAVEL = re.compile(
    r"旅游|旅行|攻略|景点|酒店"
    r"|(?<![a-z])(trips?|travel\w*|vacations?|holidays?|hotels?|sightseeing|itinerary)(?![a-z])",
    re.IGNORECASE,
)
_LABELS = {"travel": ("travel guide", "旅行攻略"), "study": ("study plan", "学习计划")}


class Wish(BaseModel):
    input: str = Field(description="What would you like a plan for?")


class Plan(Wish):
    model_config = ConfigDict(alias_generator=to_camel)

    scene: Literal["", "travel", "study"] = ""
    scene_label: str = ""
    draft: str = ""
    final_output: str = ""
    confirmation_approved: bool | None = None
    confirmation_feedback: str = ""


def is_chinese(text: str) -> bool:
    return re.search(r"[\u4e00-\u9fff]", text) is not None


def route(plan: Plan) -> dict[str, str]:
    scene = "travel" if _TRAVEL.search(plan.input) else "study"
    found = {"scene": scene, "sceneLabel": _LABELS[scene][is_chinese(plan.input)]}
    # On a thread, the last run's plan must not pass for this one's.
    return found | ({"draft": "", "finalOutput": ""} if plan.draft else {})


def question(plan: Plan) -> str:
    if is_chinese(plan.input):
        return f"要为你生成{plan.scene_label}吗？"
    return f"Shall I draft a {plan.scene_label}?"


async def plan_travel(plan: Plan, ctx: Context) -> dict[str, str]:
    return await _draft(plan, ctx, "Write a short travel guide: days, sights, food, transport.")


async def plan_study(plan: Plan, ctx: Context) -> dict[str, str]:
    return await _draft(plan, ctx, "Write a short study plan: stages, practice, checkpoints.")


async def wrap_up(plan: Plan, ctx: Context) -> dict[str, str]:
    task = "List three to five next actions for this plan, numbered, in the plan's language."
    return {"finalOutput": await ctx.generate(f"{task}\n\n{plan.draft}")}


async def _draft(plan: Plan, ctx: Context, task: str) -> dict[str, str]:
    wishes = f"{plan.input}\n{plan.confirmation_feedback}".strip()
    return {"draft": await ctx.generate(f"{task} Use the language of this wish.\n\n{wishes}")}
