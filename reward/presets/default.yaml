# All three terms at their defaults, which live in the schema. Copy this file and change what you need.
reward: {}
