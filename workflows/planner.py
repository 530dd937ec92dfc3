"""Routes a wish to a travel or a study plan, asks whether to go ahead, and streams the plan."""

from activities import planning
from activities.offline import model_or_script, planner_script
from perdure import END, START, Confirm, Graph

planner = Graph(
    "planner",
    planning.Plan,
    input=planning.Wish,
    description="Drafts a travel or study plan, once a person has agreed.",
    model=model_or_script(planner_script),
)
planner.add_node("ROUTE_NODE", planning.route)
planner.add_node(
    "CONFIRM_NODE",
    confirm=Confirm(
        planning.question,
        approved="confirmationApproved",
        feedback="confirmationFeedback",
        details=lambda plan: {"scene": plan.scene, "sceneLabel": plan.scene_label},
    ),
)
planner.add_node("TRAVEL_PLAN_NODE", planning.plan_travel)
planner.add_node("STUDY_PLAN_NODE", planning.plan_study)
planner.add_node("WRAP_UP_NODE", planning.wrap_up)

planner.add_edge(START, "ROUTE_NODE")
planner.add_edge("ROUTE_NODE", "CONFIRM_NODE")
planner.add_conditional_edges(
    "CONFIRM_NODE",
    lambda plan: plan.scene if plan.confirmation_approved else "refused",
    {"travel": "TRAVEL_PLAN_NODE", "study": "STUDY_PLAN_NODE", "refused": END},
)
planner.add_edge("TRAVEL_PLAN_NODE", "WRAP_UP_NODE")
planner.add_edge("STUDY_PLAN_NODE", "WRAP_UP_NODE")
planner.add_edge("WRAP_UP_NODE", END)
