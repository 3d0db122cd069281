"""What runs the stages, for the job, the judge and the endpoint alike.

A client puts tasks into a `WorkerPool`. The `Supervisor` keeps each pool's workers running in the
slots that `placement` gives them, on a `Host`: Ray, or this process.
"""
