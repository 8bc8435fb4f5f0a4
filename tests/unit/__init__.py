"""Quick tests, with no pretrained weights: where an encoder is needed, it is the tiny one."""
