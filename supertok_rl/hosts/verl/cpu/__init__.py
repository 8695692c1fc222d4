"""verl without a GPU: a platform, a training engine and a rollout server, all in float32."""
