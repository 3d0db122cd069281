"""Fine-tuning with TRL: a critic, SFT and DPO, and the loop that chains them."""
