"""Grade three responses with a critic: python examples/score_responses.py [MODEL]"""

import sys

import winnow

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
responses = [
    "17 + 20 = 37, and 37 + 6 = 43. The answer is \\boxed{43}.",
    "17 + 26 = 33. The answer is \\boxed{33}.",
    "Let me count. " + "One more. " * 5000,
]

with winnow.Scorer(model) as scorer:
    scores = scorer.score("What is 17 + 26?", responses, reference="43")

for response, score in zip(responses, scores, strict=True):
    if isinstance(score, winnow.Failure):
        print(f"{score.kind}: {score.message}")
    else:
        print(f"{score.value:.2f}  {response}")
