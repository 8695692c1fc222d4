# For a plain `ray job submit --runtime-env recipes/runtime_env.yaml` from a checkout, which holds the package.
# Ray also leaves out whatever .gitignore names, the results in runs/ among it.
working_dir: .
excludes:
  - .git/
  - checkpoints/
  - global_step_*/
  - "*.safetensors"
  - "*.bin"
  - "*.pt"
  - "*.pth"
  - "*.gguf"
