"""Starts the dashboard. A WSGI host serves `app:server`, in one process with several threads."""

from workbench.dashboard.server import create_app, run
from workbench.dashboard.uploads import share_one_heap

share_one_heap()
app = create_app()
server = app.server

if __name__ == "__main__":
    run(app)
