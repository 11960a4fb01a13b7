"""Hits as they were when the mail was delivered.

Blocklists change by the hour and Bayes learns, so a later scan cannot repeat those hits. They come
from the plug-in's `records`, else from verdict `headers` that a trusted host wrote, else from
`lookups` on fresh mail. The records of unlabelled mail are the site's `traffic`.
"""
