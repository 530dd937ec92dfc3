"""Fans out over a folder's files, with one subgraph for each, and collates their notes."""

from activities import digesting
from activities.offline import digest_script, model_or_script
from perdure import END, START, Graph, Send

file_note = Graph(
    "file_note",
    digesting.FileNote,
    input=digesting.File,
    description="Measures one file and sums it up in a sentence.",
    model=model_or_script(digest_script),
)
file_note.add_node("measure", digesting.measure)
file_note.add_node("summarise", digesting.summarise)
file_note.add_edge(START, "measure")
file_note.add_edge("measure", "summarise")
file_note.add_edge("summarise", END)

digest = Graph(
    "digest",
    digesting.Digest,
    input=digesting.Folder,
    output=digesting.Report,
    description="Sums up each file in a folder.",
)
digest.add_node("find", digesting.find)
digest.add_node("note", file_note)
digest.add_node("collate", digesting.collate)
digest.add_edge(START, "find")
digest.add_conditional_edges(
    "find",
    lambda state: [Send("note", {"path": path}) for path in state.paths] or "collate",
    ["note", "collate"],
)
digest.add_edge("note", "collate")
digest.add_edge("collate", END)
