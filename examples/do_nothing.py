"""The smallest model class. Copy it, and put your own call in `generate`.

winnow run problems.jsonl --model examples/do_nothing.py:DoNothing --out runs/nothing
"""


class DoNothing:
    def generate(self, messages: list[dict[str, str]], *, temperature: float) -> str:
        """`max_tokens` and `seed` are passed too, if the method names them."""
        return "I have not tried to solve this."
