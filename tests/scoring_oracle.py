"""Each read-out computed plainly on transformers, one sequence at a time, with no code of ours
but the rubric's text."""

import torch
import transformers

from winnow.scoring.rubric import critic_messages

PROBLEM, REFERENCE = "What is the sum of 17 and 26?", "43"
RESPONSES = [
    "17 + 20 = 37.\n\n37 + 6 = 43.\n\nThe answer is \\boxed{43}.",
    "17 + 20 = 37.\n\n37 + 6 = 42.",
    "17 + 20 = 37.",
    "答案是 43。",
    "4",
    "",
]
AUTO_CLASSES = {
    "critic": "AutoModelForCausalLM",
    "logprob": "AutoModelForCausalLM",
    "outcome": "AutoModelForSequenceClassification",
    "steps": "AutoModelForTokenClassification",
}


def model_for(tiny_model, family, readout, **config):
    labels = {"outcome": {"num_labels": 1}, "steps": {"num_labels": 2}}.get(readout)
    head = {"auto_class": AUTO_CLASSES[readout], **labels} if labels else {}
    return tiny_model(family, **head, **config)


class Oracle:
    def __init__(self, folder, auto_class="AutoModelForCausalLM", dtype="float32", device="cpu"):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = getattr(transformers, auto_class).from_pretrained(folder, dtype=dtype)
        self.model.to(device)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def chat(self, *contents, system=None, open_reply=False):
        turns = [{"role": "system", "content": system}] if system else []
        for index, content in enumerate(contents):
            turns.append({"role": ("user", "assistant")[index % 2], "content": content})
        return self.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=open_reply
        )

    @torch.no_grad()
    def run(self, ids):
        return self.model(torch.tensor([ids], device=self.model.device))

    def logits(self, ids):
        return self.run(ids).logits[0].double().cpu()

    def grades(self, problem, response, reference=None, rubric=None):
        """The probability of each grade, by the chain rule over the model's own tokens."""
        (message,) = critic_messages(problem, response, reference, rubric)
        cue = self.chat(message.content, open_reply=True) + "Grade: [["
        digits = [self.ids(str(digit))[0] for digit in range(10)]
        first, second = self.logits(self.ids(cue + "1"))[-2:].softmax(-1)
        if len(ten := self.ids("10")) == 1:
            return first[digits[1:] + ten]
        one = first[digits[1]]
        ends, goes_on = one * (1 - second[digits].sum()), one * second[digits[0]]
        return torch.stack([ends, *first[digits[2:]], goes_on])

    def critic(self, problem, response, reference=None, rubric=None):
        grades = self.grades(problem, response, reference, rubric)
        return float(grades @ torch.arange(1.0, 11).double() / grades.sum())

    def outcome(self, problem, response):
        return float(self.logits(self.ids(self.chat(problem, response)))[0])

    def step_scores(self, problem, response):
        """Read at the token that holds each step's last character."""
        text = self.chat(problem, response)
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        good = self.logits(encoded.input_ids).softmax(-1)[:, 1]
        end, scores = len(self.chat(problem, open_reply=True)) - 2, []
        for step in response.split("\n\n"):
            end += 2 + len(step)
            last = max(i for i, (start, _) in enumerate(encoded.offset_mapping) if start < end)
            scores.append(float(good[last]))
        return scores

    def steps(self, problem, response):
        return min(self.step_scores(problem, response))

    def logprob(self, problem, response):
        ids = self.ids(self.chat(problem, response))
        start = len(self.ids(self.chat(problem, open_reply=True)))
        each = self.logits(ids).log_softmax(-1)
        return float(sum(each[place - 1, ids[place]] for place in range(start, len(ids))))
