"""The steps of `memory.merge`.

`outline` parses each text, `reordering` takes plain moves out of the way, `changes` finds what each
side did, `combining` and `insertions` put the lines in order, `rendering` joins them, and `checks`
refuses a result that nobody meant.
"""
