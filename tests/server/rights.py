"""An authorizer that withholds whichever actions a request's header names."""

from jupyter_server.auth import Authorizer


class Withholding(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return f"{action} {resource}" != handler.request.headers.get("X-Withhold")
