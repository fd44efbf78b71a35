"""The dialogue task's data: PERSONA-CHAT to learn, and web text not to forget."""
