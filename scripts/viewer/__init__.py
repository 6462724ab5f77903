"""Episodes for people to look at: an agent's as a page and a GIF, and a task's as a filmstrip."""
