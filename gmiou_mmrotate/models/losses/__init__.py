"""Losses as mmdet's heads call them. They need torch alone."""
