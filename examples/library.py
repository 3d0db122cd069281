"""winnow from Python:  python examples/library.py [MODEL]"""

import sys

import winnow

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"

print(winnow.verify("0.5", r"So the chance is $\boxed{\frac{1}{2}}$.").correct)

with winnow.Scorer(model) as critic:
    scores = critic.score("What is 6 x 7?", ["It is 42.", "It is 48."], reference="42")
print([score.value for score in scores])

problems = [{"problem": "What is 6 x 7?", "answer": "42"}]
run = winnow.run(problems, model=model, n=4, max_tokens=24, in_process=True)
print(winnow.candidates(run).read_all()["verdict"].to_pylist())
