"""Use a running endpoint. Start one first:

winnow serve --critic HuggingFaceTB/SmolLM2-135M-Instruct
python examples/endpoint_client.py http://127.0.0.1:8000 [API_KEY]
"""

import sys

from openai import OpenAI

url, key = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "none"
client = OpenAI(base_url=f"{url}/v1", api_key=key)
problem = "A box holds 12 pens. How many pens are in 3 boxes?"
responses = [r"3 * 12 = 36, so \boxed{36}.", r"12 + 3 = 15, so \boxed{15}."]

scored = client.post("/score", body={"problem": problem, "responses": responses}, cast_to=object)
print("scores:", [item["score"] for item in scored["data"]], "best:", scored["best"])

checked = client.post("/verify", body={"reference": 36, "responses": responses}, cast_to=object)
print("correct:", [item["correct"] for item in checked["data"]])

turns = [{"role": "user", "content": problem}, {"role": "assistant", "content": responses[0]}]
graded = client.chat.completions.create(model="winnow-grade", messages=turns)
print("grade:", float(graded.choices[0].message.content))
