"""The programs that run inside the sandbox. Only this folder of winnow is visible there."""
