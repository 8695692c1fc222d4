"""What a result was made from, and how it is written and resumed; child processes, and a private Ray."""
