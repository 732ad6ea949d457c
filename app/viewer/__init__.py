"""The viewer's HTML template, style sheet and JavaScript modules. There is no build step."""
