"""An agent that works on the files in the worker's folder. Writing one needs approval."""

from activities.files import list_files, read_file, search_files, write_file
from activities.offline import assistant_script, model_or_script
from perdure import Agent

assistant = Agent(
    "assistant",
    model=model_or_script(assistant_script),
    description="Reads, searches and, with your approval, writes files in the project folder.",
    instructions="You help with the files in a project folder. Look before you answer.",
    tools=[list_files, read_file, search_files, write_file],
)
