"""Problems that change in time: their states, their quantities, and the errors of both."""
