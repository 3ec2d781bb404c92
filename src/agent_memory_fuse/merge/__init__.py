"""Pure text: diffs and merges. No I/O. `three_way` is the way in to a merge.

`outline` parses each text, `reorder` takes plain moves out of the way, `edits` finds what each side
did, `combine` and `insertions` put the lines in order, `render` joins them, and `checks` refuses a
result that nobody meant.
"""
