# Free text: notes on conversations between a doctor and a patient. docs/deciding.md has the command.
model:
  name: google/flan-t5-small
  prompt: "Write the doctor's note on this conversation.\n{input}"
  max_input_tokens: 192
  max_answer_tokens: 48
data.columns: {input: dialogue, answer: section_text}
scorer: f1
f1.threshold: 0.4
update: {lr: 3.0e-4, epochs: 1}
stream.size: 120
compare.strategies: [frozen, finetune]
