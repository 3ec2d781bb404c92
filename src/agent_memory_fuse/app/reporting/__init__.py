"""How events and failures reach people and programs."""
