"""What the text formats share: files as chunks of lines, the tokenizer and typed rows."""
