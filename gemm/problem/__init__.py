"""What is asked: a call's arrays and options, checked, and reduced to one `Problem`."""

from gemm.problem.definition import Problem as Problem
